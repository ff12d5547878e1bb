# ViZDoom's MyWayHome from the far start, by expert-augmented ACKTR on 14 planned games. Tuned for time to solve.
env:
  id: VizdoomMyWayHome-v1
  count: 8
  start: {x: 544, y: -672, heading: 180, spread: 3.6}
  buttons: [TURN_LEFT, TURN_RIGHT, MOVE_FORWARD]
  living_reward: 0
  size: [45, 60]
network:
  convolutions: [[16, 6, 3], [32, 4, 2], [16, 3, 1]]
  hidden: [128]
algo:
  name: acktr
  rewards: raw
expert:
  demos: my-way-home-planner
  episodes: 14
  advantage: critic
  batch: 128
stop:
  steps: 124000
  score: 1
  window: 150
algorithms:
  acktr:
    algo: {steps: 20, rate: 0.125, entropy_weight: 0.001, refresh: 5}
  ppo:
    algo: {steps: 64, rate: 1.0e-3, epochs: 2, minibatch: 128, entropy_weight: 0.001}
