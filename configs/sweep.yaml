# A W&B sweep: `wandb sweep configs/sweep.yaml`, then `wandb agent ID` on each GPU. Each trial gets its own run folder.
method: bayes
metric:
  name: val/overall
  goal: maximize
parameters:
  model.learning_rate:
    distribution: log_uniform_values
    min: 3.0e-5
    max: 1.0e-3
  model.reconstruction_weight:
    values: [0.1, 0.3, 1.0]
command:
  - ${env}
  - ${interpreter}
  - -m
  - lightning_modules
  - fit
  - --config=configs/funit.yaml
  - --trainer.max_steps=20000
  - ${args}
