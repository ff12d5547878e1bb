format_version: 3
seed: 0
env:
  id: tests.envs:Lamp-v0
  count: 2
  kwargs:
    continuous: true
  wrappers: []
  masks: false
  metrics: []
  max_steps: null
  frame_skip: 1
  frame_stack: 1
  size:
  - 16
  - 16
  convert_images: true
  sticky: null
  noops: null
  life_ends_episode: null
  buttons: null
  living_reward: null
  start: null
algo:
  name: td3
  steps: 8
  gamma: 0.99
  rate: 0.001
  anneal: false
  rewards: normalised
  batch: 4
  updates_per_step: 0.125
  warm_up: 0
  noise: 0.07
  noise_spread: 1.0
  noise_steps: 4
  horizon: 4
  target_rate: 0.05
  averaging: 0.03
  policy_every: 2
  stride: 0.15
  stuck_stride: 0.2
  good_steps: 10000
  good_quantile: 0.5
  good_share: 0.25
  goal: null
  hindsight: 0.8
network:
  encoder: plain
  kwargs: {}
  convolutions:
  - - 2
    - 8
    - 8
  channels:
  - 16
  - 32
  - 32
  hidden:
  - 4
  memory: 0
  activation: relu
  bias: true
  shared: true
  normalise: true
  fitted: false
  differences: []
  centre: true
  blank: null
  precision: auto
  weights: null
actors:
  count: 0
  cpus: 1.0
  lag: null
  inference: auto
  timeout: 60.0
  wait: null
learner:
  device: auto
  threads: null
expert:
  demos: []
  episodes: 14
  detours: 0.0
  release: true
  weight: 1.0
  advantage: simple
  smoothing: 0.0
  batch: 4
  length: 64
  share: 0.25
  cache: 200000
  accuracy: null
  cloning: 0
  cloning_rate: 0.001
  augment: false
  points: []
  noise: 0.3
  hold: 0
  ramp: 0
  starts: 0.0
  stretch: 96
  progress: 0.0
schedule:
  algo: {}
  expert: {}
map:
  exact: []
  near: []
  within: 2.0
  slack: null
  dead: []
  unsafe: []
search:
  score: null
  until: null
  seconds: 1800.0
  cell: 8.0
replay:
  url: null
  capacity: 200
checkpoint:
  seconds: 60.0
stop:
  steps: 32
  seconds: null
  score: null
  success: null
  window: 100
eval:
  greedy: null
  max_steps: 100000
  ceiling: null
  every: null
  episodes: 10
wandb:
  project: null
