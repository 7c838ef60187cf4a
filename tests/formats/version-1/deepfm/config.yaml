runner:
  train_data_dir: "train"
  train_reader_path: "criteo_reader"  # 数据
  use_gpu: False
  train_batch_size: 16
  epochs: 2
  model_save_path: "output"
  test_data_dir: "test"
  infer_batch_size: 16
  infer_load_path: "output"

hyper_parameters:
  optimizer:
    class: Adam
    learning_rate: 0.01
  sparse_inputs_slots: 4
  sparse_feature_number: 50
  sparse_feature_dim: 3
  dense_input_dim: 2
  fc_sizes: [8, 4]
