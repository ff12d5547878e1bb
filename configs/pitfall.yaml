# Pitfall by PPO, in 30 minutes of training. Give a recording in expert.demos.
env:
  id: ALE/Pitfall-v5
  kwargs: {full_action_space: true}
  count: 32
  life_ends_episode: true
map:
  exact: [1, 113]  # screen, and treasures left
  near: [97, 105]
  dead: [30]
search:
  score: 20000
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
  progress: 10
stop:
  seconds: 1800
algorithms:
  ppo:
    algo: {steps: 64, epochs: 2, minibatch: 256, rate: 5.0e-4, trace: 0.9, entropy_weight: 0.005, anneal: true}
