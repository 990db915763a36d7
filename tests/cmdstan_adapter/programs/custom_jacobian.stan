// A Poisson rate with a gamma(2, 1) prior, constrained by hand.
data {
  int<lower=0> N;
  array[N] int<lower=0> y;
}
parameters {
  real log_rate;
  real<lower=0> spare;
}
transformed parameters {
  real rate = exp(log_rate);
  jacobian += log_rate;
}
model {
  rate ~ gamma(2, 1);
  spare ~ gamma(3, 1);
  y ~ poisson(rate);
}
generated quantities {
  vector[N] log_lik;
  for (i in 1:N) log_lik[i] = poisson_lpmf(y[i] | rate);
}
