# A day of electric taxis, with few plugs and a dear evening. Nothing here is real data.
network:
  city: {size_km: 8}
charging:
  stations:
    - {station_id: centre, lon: -30.004, lat: 40.003, plug_count: 3, power_kw: 50}
    - {station_id: east, lon: -29.975, lat: 39.99, plug_count: 4, power_kw: 50, site_power_kw: 120}
    - {station_id: depot, lon: -30.025, lat: 39.985, plug_count: 16, power_kw: 7.2}
  price_per_kwh: [0.12, 0.12, 0.12, 0.12, 0.12, 0.12, 0.2, 0.2, 0.2, 0.2, 0.2, 0.2,
                  0.2, 0.2, 0.2, 0.2, 0.34, 0.34, 0.34, 0.34, 0.34, 0.2, 0.2, 0.12]
rides:
  demand:
    generate: {requests: 5000}
    lead_in: 0s
  fleet:
    size: 70
    cost_per_km: 0.2
    battery: {capacity_kwh: 40, consumption_kwh_per_km: 0.18, initial_soc: 60%}
  policy: batch
variants:
  threshold: {charging.policy: threshold}
  forecast: {}
study:
  primary: served_share
