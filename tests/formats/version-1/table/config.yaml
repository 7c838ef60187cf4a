data: {train: train.csv, validation: 0.2, infer: false}
labels: {click: binary}
features:
  price: {kind: number, quantiles: 4}
  item: {kind: category, min_count: 2}
  city: {kind: category, hash_buckets: 7}
  tags: {kind: multi, min_count: 2, values: shares, max_length: 3}
  seen: {kind: history, of: item, max_length: 4}
  when: {kind: time, parts: [weekday]}
  pair: {kind: cross, of: [city, price], hash_buckets: 11}
model: {name: wide_deep, width: 6, deep: [4]}
training: {epochs: 2, patience: 2, batch_size: 16, learning_rate: 0.02}
