"""What a model is: the contract, its parameters, its data and its optional abilities."""
