# FUNIT's baseline StarGAN-Fair-K. See docs/ablations.md.
seed_everything: 0
model:
  class_path: lightning_modules.FewShotStarGAN
  init_args:
    discriminator_updates: 5
    penalty_weight: 10
    label_weight: 1
    cycle_weight: 10
    learning_rate: 1.0e-4
    decay_step: 20000
data:
  class_path: datamodules.AnimalFaces
  init_args:
    root: data/animal_faces
    shots: 1
    batch_size: 16
    image_size: 128
trainer:
  devices: 1
  max_steps: 40000
  val_check_interval: 1000
