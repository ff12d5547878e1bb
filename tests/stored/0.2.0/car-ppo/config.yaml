format_version: 2
seed: 0
env:
  id: MountainCarContinuous-v0
  count: 4
  kwargs: {}
  wrappers: []
  masks: false
  metrics: []
  max_steps: 120
  frame_skip: 1
  frame_stack: 1
  size: null
  convert_images: true
  sticky: null
  noops: null
  life_ends_episode: null
  buttons: null
  living_reward: null
  start: null
algo:
  name: ppo
  steps: 8
  gamma: 0.99
  rate: 0.001
  anneal: false
  rewards: normalised
  trace: 0.95
  variant: clip
  epochs: 10
  minibatch: 256
  clip: 0.2
  target_kl: 0.01
  value_clip: null
  value_weight: 0.5
  entropy_weight: 0.0
  standardise: true
  max_norm: 0.5
network:
  encoder: plain
  kwargs: {}
  convolutions:
  - - 4
    - 8
    - 4
  channels:
  - 16
  - 32
  - 32
  hidden:
  - 16
  memory: 4
  activation: tanh
  bias: true
  shared: false
  normalise: true
  centre: false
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
  threads: 1
expert:
  demos:
  - mountain-car-script
  episodes: 1
  detours: 0.0
  weight: 1.0
  advantage: simple
  smoothing: 0.0
  batch: 8
  length: 64
  share: 0.5
  cache: 1000
  accuracy:
  - 0.6
  - 0.9
  cloning: 0
  cloning_rate: 0.001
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
  capacity: 1000
checkpoint:
  seconds: 60.0
stop:
  steps: 64
  seconds: null
  score: null
  window: 100
eval:
  greedy: null
  max_steps: 100000
  ceiling: null
  every: null
  episodes: 10
wandb:
  project: null
