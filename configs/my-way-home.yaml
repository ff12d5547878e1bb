# ViZDoom's MyWayHome from the far start, by expert-augmented ACKTR on 14 planned episodes. Tuned for time to solve.
env:
  id: VizdoomMyWayHome-v1
  count: 8
  start: {x: 544, y: -672, heading: 180, spread: 3.6}
  buttons: [TURN_LEFT, TURN_RIGHT, MOVE_FORWARD]
  living_reward: 0
  # With more pixels, the network overfits the 14 episodes and fails away from them.
  size: [30, 40]
network:
  convolutions: [[16, 4, 2], [32, 4, 2], [16, 3, 1]]
  hidden: [128]
  centre: false
algo:
  name: acktr
  rewards: raw
  anneal: true
expert:
  release: false
  demos: my-way-home-planner
  episodes: 14
  detours: 0.1
  weight: 0.15
  smoothing: 0.1
  batch: 128
stop:
  steps: 124000
  score: 1
  window: 200
algorithms:
  acktr:
    algo:
      steps: 16
      rate: 0.125
      entropy_weight: 0.001
      momentum: 0.7
      kl_clip: 0.003
      refresh: 10
      factor_decay: 0.95
      factor_samples: 48
  ppo:
    # Standardising advantages would make the noise among successes weigh as much as the rare failure.
    algo: {steps: 32, rate: 3.0e-3, trace: 0.95, epochs: 3, minibatch: 128, standardise: false, entropy_weight: 0.001}
