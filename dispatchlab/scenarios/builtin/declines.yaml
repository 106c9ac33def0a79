# Drivers who decline: one offer at a time, or one order shown to several. Nothing here is real data.
network:
  city: {size_km: 8}
rides:
  demand:
    generate: {requests: 3000}
    start: "07:00"
    end: "10:00"
  fleet: {size: 380}
  riders: {max_wait: 8min, max_delay: 15min, boarding: 20s, patience: 5min}
  drivers: on
  policy: {name: batch}
variants:
  one to one: {}
  broadcast: {rides.policy: broadcast}
  broadcast, no model: {rides.policy: broadcast, predictors.acceptance: constant}
study:
  primary: served_share
  guardrails: [wait_within_5min_share]
