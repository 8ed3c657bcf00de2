"""Operations on tensors, each with its gradient rule beneath it. Most are methods of `Tensor`."""
