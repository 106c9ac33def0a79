# A wet evening: more orders, slower couriers, and each lever of overload control. Nothing here is real data.
network:
  city: {size_km: 8}
meals:
  demand:
    generate: {requests: 2400, restaurants: 100}
    start: "16:00"
    end: "22:00"
    scale: 1.3
  fleet:
    size: 170
    types:
      scooter: {share: 0.5, speed_factor: 0.9}
      bicycle: {share: 0.4, speed_factor: 0.6}
      car: {share: 0.1, speed_factor: 0.85}
  policy: {name: bundle}
  reserve: {size: 60}
variants:
  no control: {}
  longer promises: {meals.overload: {extra_promise: 20min, call_in: false}}
  smaller radius: {meals.overload: {radius_m: 2000, call_in: false}}
  surge fee: {meals.overload: {surge_fee: 4, call_in: false}}
  extra couriers: {meals.overload: {call_in: true}}
  all four: {meals.overload: {extra_promise: 20min, radius_m: 2000, surge_fee: 4, call_in: true}}
