# Out of Montezuma's first room, in 3 minutes of training. Give a recording in expert.demos, or it explores.
env:
  id: ALE/MontezumaRevenge-v5
  kwargs: {full_action_space: true}
  count: 32
  life_ends_episode: true
  max_steps: 1000
map:
  exact: [57, 3, 65]  # world, room and inventory
  near: [42, 43]
  slack: 0
  dead: [55]
  unsafe: [88]  # not 0 while the player falls
search:
  score: 500
network:
  convolutions: [[16, 8, 4], [32, 4, 2], [32, 3, 1]]
  hidden: [256]
  centre: true
  blank: [6, 9]  # the lives, since demonstrations seldom lose one
algo:
  name: ppo
expert:
  release: false
  demos: explore
  episodes: 40
  cloning: 3000
  batch: 128
  weight: 0.1
  starts: 0.875
  progress: 10
stop:
  seconds: 180
algorithms:
  ppo:
    algo: {steps: 64, epochs: 2, minibatch: 256, rate: 5.0e-4, trace: 0.9, entropy_weight: 0.005, anneal: true}
