# MountainCar by PCL, with 10 scripted episodes seeded into the replay.
env:
  id: MountainCar-v0
algo:
  name: pcl
expert:
  release: false
  demos: mountain-car-script
  episodes: 10
stop:
  steps: 60000
