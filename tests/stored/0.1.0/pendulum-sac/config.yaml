format_version: 1
seed: 0
env:
  id: Pendulum-v1
  count: 4
  kwargs: {}
  max_steps: null
  frame_skip: 1
  frame_stack: 1
  size: null
  sticky: null
  noops: null
  life_ends_episode: null
  buttons: null
  living_reward: null
  start: null
algo:
  name: sac
  steps: 8
  gamma: 0.99
  rate: 0.001
  anneal: false
  rewards: raw
  batch: 8
  updates_per_step: 0.125
  warm_up: 0
  variant: automatic
  temperature: 0.2
  target_entropy: null
  entropy_in_target: true
  target_rate: 0.01
  horizon: 3
  critics: 2
  target_critics: 2
  layer_norm: false
  policy_every: 1
network:
  convolutions:
  - - 4
    - 8
    - 4
  hidden:
  - 4
  activation: relu
  bias: true
  shared: false
  normalise: true
  precision: auto
actors:
  count: 0
  cpus: 1.0
  lag: null
  inference: auto
  timeout: 60.0
  wait: null
learner:
  device: auto
  threads: 1
expert:
  demos: []
  episodes: 14
  detours: 0.0
  weight: 0.0
  advantage: simple
  smoothing: 0.0
  batch: 8
  share: 0.5
  cache: 1000
replay:
  url: null
  capacity: 1000
checkpoint:
  seconds: 60.0
stop:
  steps: 96
  seconds: null
  score: null
  window: 100
eval:
  greedy: null
  max_steps: 100000
