# ARC-Easy in the form of lm-eval's arc_easy, read from a local file, with the same five examples for every question.
task: arc_easy_local
dataset_path: json
dataset_kwargs:
  data_files: {test: ../data/arc-easy/test.jsonl}
test_split: test
process_docs: !function arc.after_examples
fewshot_split: test
fewshot_config:
  sampler: first_n
  process_docs: !function arc.examples
output_type: multiple_choice
doc_to_text: "{{query}}\nAnswer:"
doc_to_choice: choices
doc_to_target: gold
metric_list:
  - {metric: acc, aggregation: mean, higher_is_better: true}
  - {metric: acc_norm, aggregation: mean, higher_is_better: true}
