# A morning peak in a generated city, with three ways to dispatch it. Nothing here is real data.
network:
  city: {size_km: 8}
rides:
  demand:
    generate: {requests: 3000}
    start: "07:00"
    end: "10:00"
  fleet: {size: 260}
  riders: {max_wait: 8min, max_delay: 15min, boarding: 20s}
  policy: {name: nearest}
variants:
  nearest: {}
  batch: {rides.policy: {name: batch}}
  pool: {rides.policy: {name: pool}}
