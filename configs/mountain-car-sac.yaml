# MountainCarContinuous by SAC, with 10 scripted episodes as half of each batch.
env:
  id: MountainCarContinuous-v0
network:
  hidden: [64, 64]
algo:
  name: sac
expert:
  release: false
  demos: mountain-car-script
  episodes: 10
stop:
  steps: 10000
algorithms:
  sac:
    algo: {layer_norm: true, entropy_in_target: false, horizon: 5, rate: 1.0e-3, updates_per_step: 0.5, target_rate: 0.01}
