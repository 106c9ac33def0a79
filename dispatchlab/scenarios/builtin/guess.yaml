# What it is worth to guess where a rider is going. Nothing here is real data.
network:
  city: {size_km: 8}
rides:
  demand:
    generate: {requests: 5000, people: 12000}
    start: "15:00"
    end: "21:00"
  fleet: {size: 340}
  riders: {max_wait: 8min, max_delay: 15min, boarding: 20s}
  app: on
  policy: {name: batch, scarcity: 1min}
variants:
  no guess: {}
  guess: {predictors.destination: boosted}
  oracle: {predictors.destination: oracle}
study:
  primary: open_to_pickup_mean_s
  guardrails: [ordering_mean_s]
