# What a better ETA model is worth, on a wet morning with a crash in the centre. Nothing here is real data.
network:
  city: {size_km: 6}
traffic:
  weather: [{kind: rain, start: "08:00", end: "09:00"}]
  incidents: [{lon: -30.0, lat: 40.0, radius_m: 600, start: "07:30", end: "08:30"}]
rides:
  demand:
    generate: {requests: 3000}
    start: "07:00"
    end: "10:00"
  fleet: {size: 280}
  riders: {max_wait: 6min, max_delay: 12min, boarding: 20s}
  policy: {name: batch}
variants:
  route sum: {predictors.eta: route}
  CompactETA: {predictors.eta: compact}
  WDR: {predictors.eta: wdr}
  oracle: {predictors.eta: oracle}
study:
  primary: on_time_share
  guardrails: [broken_promises, quote_error_mean_s]
