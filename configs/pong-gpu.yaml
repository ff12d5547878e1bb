# Pong by PPO, tuned for time to a score of 18 on one GPU and about 16 cores.
env:
  id: PongNoFrameskip-v4
  count: 240
network:
  convolutions: [[32, 8, 4], [64, 4, 2], [64, 3, 1]]
  hidden: [512]
algo:
  name: ppo
  rewards: sign
stop:
  steps: 1e7
  score: 18
  window: 100
algorithms:
  ppo:
    algo: {steps: 16, epochs: 6, minibatch: 480, rate: 1.0e-3, clip: 0.2, trace: 0.9}
  acktr:
    algo: {steps: 10, refresh: 50, factor_samples: 256}
