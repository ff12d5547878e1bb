site_name: Mentee
site_description: Reinforcement learning from a few demonstrations, on one machine or a Ray cluster

theme:
  name: readthedocs
  navigation_depth: 2

nav:
  - index.md
  - Guides:
      - tutorial.md
      - guides/controller.md
      - guides/robot.md
      - guides/atari.md
      - guides/cluster.md
      - guides/algorithm.md
      - migrating.md
  - Training:
      - running.md
      - environments.md
      - algorithms.md
      - networks.md
      - hooks.md
      - comparing.md
      - using.md
  - Demonstrations:
      - learning-from-demos.md
      - demonstrations.md
      - making.md
      - curriculum.md
  - Operating:
      - operations.md
      - monitoring.md
      - replay.md
  - Reference:
      - settings.md
      - metrics.md
      - api.md
      - results.md
      - performance.md
      - architecture.md

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - tables
  - fenced_code
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            members_order: source
            filters: ["!^_"]
