# A day of grocery orders in two-hour slots, delivered from one depot in a generated city.
# The orders are simulated: at random junctions, with random slots and sizes. Nothing here is real data.
network:
  city: {size_km: 8}
freight:
  demand: {file: grocery-orders.csv}
  fleet:
    size: 4
    capacity: {weight_t: 1, volume_m3: 3}
    cost_per_km: 0.3
    cost_per_hour: 20
    depots: [{lon: -30, lat: 40}]
    return_to_depot: true
    reload_time: 15min
    shifts: [{start: "09:00", end: "19:00"}]
  sites: {setup: 3min, handling_per_tonne: 0s}
  rates: {per_truck: 6, per_tonne_km: 0}  # The delivery fee of one order.
  policy: {name: depot-routes}
study:
  targets: [freight.on_time_share >= 0.98]
