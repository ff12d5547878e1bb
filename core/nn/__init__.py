"""The neural networks: the policy, its encoders and normalisers, and its action distributions."""
