# Atari's Pong by PPO with the Nature network, without sticky actions, until it averages 18.
env:
  id: PongNoFrameskip-v4
  count: 16
network:
  convolutions: [[32, 8, 4], [64, 4, 2], [64, 3, 1]]
  hidden: [512]
algo:
  name: ppo
  rewards: sign
stop:
  steps: 1e7
  score: 18
  window: 20
algorithms:
  ppo:
    algo: {steps: 128, epochs: 4, minibatch: 256, rate: 5.0e-4, clip: 0.2, trace: 0.95}
