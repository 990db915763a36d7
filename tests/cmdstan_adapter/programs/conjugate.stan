// Models with closed forms. conjugate_data() in ../cases.py fills in the switches.
data {
  int<lower=0> N;
  vector[N] y;
  int<lower=0> n_keep;  // 0 keeps every term
  array[n_keep] int<lower=0, upper=1> keep;
  // 0: y ~ normal(mu, sqrt(variance)), mu ~ normal(m, sqrt(variance / k)), variance ~ inv_gamma(a, b)
  // 1: y ~ uniform(0, top), top ~ pareto(b, a), with top declared to exceed the kept values
  int<lower=0, upper=1> edge;
  real m;
  real<lower=0> k, a, b;
  // Three things that subsetting the data would change.
  int<lower=0, upper=1> standardise, centre_prior, effects;
  // Where mu exceeds these, the model block and the generated quantities reject.
  real model_limit, quantities_limit;
}
transformed data {
  vector[N] weight = n_keep ? to_vector(keep) : rep_vector(1, N);
  vector[N] z = standardise ? (y - mean(y)) / sd(y) : y;
  real largest = max(n_keep ? y .* to_vector(keep) : y);
}
parameters {
  array[1 - edge] real mu;
  array[1 - edge] real<lower=0> variance;
  array[edge] real<lower=fmax(largest, b)> top;
  vector[effects * N] effect;
}
model {
  if (edge) {
    top ~ pareto(b, a);
    target += -sum(weight) * log(top[1]);
  } else {
    if (mu[1] > model_limit) reject("mu is past the model's limit");
    variance ~ inv_gamma(a, b);
    mu ~ normal(centre_prior ? mean(y) : m, sqrt(variance[1] / k));
    effect ~ std_normal();
    for (i in 1:N)
      if (weight[i] > 0) z[i] ~ normal(mu[1] + (effects ? effect[i] : 0), sqrt(variance[1]));
  }
}
generated quantities {
  vector[N] log_lik;
  if (edge) {
    for (i in 1:N) log_lik[i] = uniform_lpdf(y[i] | 0, top[1]);
  } else {
    if (mu[1] > quantities_limit) reject("mu is past the quantities' limit");
    for (i in 1:N)
      log_lik[i] = normal_lpdf(z[i] | mu[1] + (effects ? effect[i] : 0), sqrt(variance[1]));
  }
}
