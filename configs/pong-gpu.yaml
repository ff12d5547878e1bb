# Pong by PPO, tuned for time to a score of 18 on one GPU and about 16 cores.
env:
  id: PongNoFrameskip-v4
  count: 120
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
    algo: {steps: 32, epochs: 4, minibatch: 480, rate: 7.0e-4, clip: 0.2, trace: 0.9}
  acktr:
    algo: {steps: 20, refresh: 50, factor_samples: 256}
