# Private Eye by PPO, in 30 minutes of training. Give a recording in expert.demos.
env:
  id: ALE/PrivateEye-v5
  kwargs: {full_action_space: true}
  count: 32
map:
  exact: [92, 60, 72, 93]  # street, what is carried, and what has been returned
  near: [63, 86]
  within: 3
  slack: 4000  # less than any of the case's rewards
network:
  convolutions: [[16, 8, 4], [32, 4, 2], [32, 3, 1]]
  hidden: [256]
  centre: true
algo:
  name: ppo
expert:
  release: false
  episodes: 14
  cloning: 8000
  batch: 128
  weight: 0.1
  starts: 0.875
  progress: 100
stop:
  seconds: 1800
algorithms:
  ppo:
    algo: {steps: 64, epochs: 2, minibatch: 256, rate: 5.0e-4, trace: 0.9, entropy_weight: 0.005, anneal: true}
