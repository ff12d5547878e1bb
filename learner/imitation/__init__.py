"""The parts of learning from demonstrations that all algorithms share: the expert weight, and data augmentation."""
