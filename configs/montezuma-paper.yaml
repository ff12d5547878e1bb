# Montezuma's Revenge from 14 searched episodes. Network, preprocessing and optimiser as in the paper (200M steps).
env:
  id: ALE/MontezumaRevenge-v5
  kwargs: {full_action_space: true}
  count: 32
  sticky: 0
  life_ends_episode: true
  max_steps: 20000
map:
  exact: [57, 3, 65]  # world, room and inventory
  near: [42, 43]
  slack: 0
  dead: [55]
  unsafe: [88]  # not 0 while the player falls
search:
  until: [57, 1]
network:
  convolutions: [[32, 8, 4], [64, 4, 2], [64, 3, 1]]
  hidden: [512]
  centre: false
  blank: [0, 9]  # the score and the lives
algo:
  name: acktr
  steps: 20
  gamma: 0.995
  rewards: sign
expert:
  release: false
  demos: explore
  episodes: 14
  advantage: critic
  weight: 0.125
  batch: 256
eval:
  ceiling: 100000
stop:
  steps: 2e8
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
