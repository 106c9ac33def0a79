# Too few vehicles: match by distance, match by value, or raise fares. Nothing here is real data.
network:
  city: {size_km: 8}
rides:
  demand:
    generate: {requests: 5000}
    start: "07:00"
    end: "13:00"
  fleet: {size: 190}
  riders: {max_wait: 8min, max_delay: 15min, boarding: 20s}
  policy: {name: batch}
variants:
  batch: {}
  value: {rides.policy: value}
  surge: {rides.surge: on}
study:
  primary: revenue
  guardrails: [worst_area_served_share]
