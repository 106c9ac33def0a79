# A day of shared rides, meals and freight in one generated city. Nothing here is real data.
network:
  city: {size_km: 8}
rides:
  demand:
    generate: {requests: 20000}
  fleet:
    size: 560
    types:
      car: {share: 0.85, capacity: 4}
      van: {share: 0.15, capacity: 6, cost_per_km: 0.4}
    shifts:
      - {start: "06:00", end: "14:00", share: 0.4}
      - {start: "14:00", end: "22:00", share: 0.42}
      - {start: "22:00", end: "06:00", share: 0.18}
  riders:
    max_wait: 8min
    max_delay: 15min
    boarding: 20s
    cancel_share: 0.02
    bookings: {share: 0.05}
  policy: {name: pool}
meals:
  demand:
    generate: {requests: 3000, restaurants: 100}
    start: "11:00"
    end: "22:00"
  fleet:
    size: 260
    shifts:
      - {start: "10:30", end: "16:30", share: 0.45}
      - {start: "16:30", end: "23:00", share: 0.55}
  policy: {name: bundle}
freight:
  demand:
    generate: {requests: 120, sites: 30, tonnes: [0.5, 6], notice: 1h}
    start: "06:00"
    end: "18:00"
  fleet: {size: 50, capacity: 7.5}
  policy: {name: push-id3}
