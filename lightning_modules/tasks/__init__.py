"""One package per family of models: the interface of its models, its evaluator, and its inference task."""
