format_version: 1
seed: 0
env:
  id: tests.envs:Lamp-v0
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
  name: ppo
  steps: 8
  gamma: 0.99
  rate: 0.0005
  anneal: false
  rewards: normalised
  trace: 0.95
  variant: clip
  epochs: 3
  minibatch: 256
  clip: 0.2
  target_kl: 0.01
  value_clip: null
  value_weight: 0.5
  entropy_weight: 0.01
  standardise: true
  max_norm: 0.5
network:
  convolutions:
  - - 2
    - 8
    - 8
  hidden:
  - 4
  activation: relu
  bias: true
  shared: true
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
  weight: 1.0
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
