# A day of an on-demand bus pilot in a generated city: door to door, or from stops. Nothing here is real data.
network:
  city: {size_km: 6}
rides:
  demand:
    generate: {requests: 500, load_shares: {wheelchairs: 0.05}}
    start: "07:00"
    end: "19:00"
    lead_in: 0s
  fleet:
    size: 11
    capacity: {seats: 8, wheelchairs: 2}
    handling_per_unit: {wheelchairs: 3min}
    cost_per_km: 0.4
    cost_per_hour: 30
    depots: [{lon: -30, lat: 40}]
    return_to_depot: true
    shifts: [{start: "07:00", end: "20:00"}]
    breaks: {after: 5h, duration: 30min}
  riders:
    max_wait: 20min
    max_delay: 35min
    bookings: {share: 0.5, notice: 2h, window: 10min}
  stops: {spacing_m: 250, max_walk_m: 400}
  policy: {name: dial-a-ride, margin: 4min}
variants:
  door-to-door: {rides.stops: none}
  stops: {}
study:
  primary: served_share
  targets: [rides.served_share >= 0.95]
  roster: off
