# CartPole-v0 by the smallest REINFORCE: 10 hidden units, no biases, an update every 5 episodes.
env:
  id: CartPole-v0
  count: 1
network:
  hidden: [10]
  activation: relu
  bias: false
  normalise: false
algo:
  name: reinforce
stop:
  steps: 500000
  score: 195
algorithms:
  reinforce:
    algo: {rate: 0.01, episodes: 5, standardise: episode}
