# StarGAN-Unfair-K, at K = 5: it also trains on K images of each target class.
data:
  init_args:
    leaked_shots: 5
evaluation:
  shots: [5]
