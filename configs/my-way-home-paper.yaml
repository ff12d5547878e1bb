# MyWayHome with the paper's settings, and its code's where the paper is silent. The paper took 5M steps.
env:
  id: VizdoomMyWayHome-v1
  count: 32
  start: {x: 544, y: -672, heading: 180, spread: 3.6}
  buttons: [TURN_LEFT, TURN_RIGHT, MOVE_FORWARD]
  living_reward: 0
  frame_skip: 1
  frame_stack: 4
  size: [84, 84]
network:
  convolutions: [[32, 8, 4], [64, 4, 2], [64, 3, 1]]
  hidden: [512]
  centre: false
algo:
  name: acktr
  steps: 20
  gamma: 0.995
  rewards: raw
expert:
  release: false
  demos: my-way-home-planner
  episodes: 14
  advantage: critic
  weight: 0.125
  batch: 256
stop:
  steps: 5e6
algorithms:
  acktr:
    algo:
      rate: 0.125
      trace: 1
      value_weight: 0.5
      entropy_weight: 0.001
      damping: 0.01
      kl_clip: 0.001
      cold_updates: 20
      cold_rate: 0.125
      factor_samples: null
