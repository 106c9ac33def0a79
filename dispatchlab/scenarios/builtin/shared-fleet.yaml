# Two fleets, for rides and for meals, against one fleet of the same cars for both. Nothing here is real data.
network:
  city: {size_km: 6}
rides:
  demand: {generate: {requests: 4000}, start: "07:00", end: "14:00"}
  fleet: {size: 170}
  policy: {name: batch}
meals:
  demand: {generate: {requests: 900, restaurants: 60}, start: "07:00", end: "14:00"}
  fleet: {size: 70, cost_per_km: 0.3, cost_per_hour: 20, types: {car: {capacity: 4}}}
  pay: {per_order: 0, per_km: 0, hourly_guarantee: 0}
variants:
  two fleets: {}
  one fleet: {rides.fleet.size: 240, meals.fleet: {shared_with: rides}}
  one smaller fleet: {rides.fleet.size: 200, meals.fleet: {shared_with: rides}}
study:
  primary: total.served_share
  guardrails: [meals.on_time_share, total.cost_per_job]
