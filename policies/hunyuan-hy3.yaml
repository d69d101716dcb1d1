family: hy3
source: "vllm-project/recipes, tencent/Hy3 (second-hand, grade B)"
defaults: {temperature: 0.9, top_p: 1.0}
reasoning:
  format: hunyuan
  when: on_request
  prefilled: true
  switch: reasoning_effort
  efforts: [no_think, low, high]
