# Does a margin on every ETA keep more promises? The city and its riders are simulated.
network:
  city: {size_km: 3}
rides:
  demand: {generate: {requests: 400}, start: "07:00", end: "10:00"}
  fleet: {size: 24}
  riders: {max_wait: 6min}
  policy: {name: batch}
variants:
  plain: {}
  padded: {predictors.plugins.eta: {name: "padded_eta.py:Padded", factor: 1.2}}
study: {primary: broken_promises}
