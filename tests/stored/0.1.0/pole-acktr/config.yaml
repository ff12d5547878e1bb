format_version: 1
seed: 0
env:
  id: CartPole-v1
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
  name: acktr
  steps: 4
  gamma: 0.99
  rate: 0.25
  anneal: false
  rewards: normalised
  trace: 0.95
  value_weight: 0.5
  entropy_weight: 0.005
  standardise: true
  damping: 0.02
  kl_clip: 0.003
  momentum: 0.5
  cold_updates: 2
  cold_rate: 0.01
  refresh: 2
  factor_decay: 0.9
  factor_samples: null
network:
  convolutions:
  - - 32
    - 8
    - 4
  - - 64
    - 4
    - 2
  - - 64
    - 3
    - 1
  hidden:
  - 4
  activation: tanh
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
  threads: null
expert:
  demos: []
  episodes: 14
  detours: 0.0
  weight: 1.0
  advantage: simple
  smoothing: 0.0
  batch: 256
  share: 0.5
  cache: 200000
replay:
  url: null
  capacity: 1000000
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
