// n[j] parameters of each constrained type, whose elements are each observed once with noise.
data {
  array[19] int<lower=0> n;
  vector[2] floors;
  int<lower=1> N;
  vector[N] y;
  real<lower=0> noise;
}
transformed data {
  real roof = 2 * max(floors) + 1;
}
parameters {
  real<lower=0> width;
  array[n[1]] real<lower=-1, upper=roof> between;
  vector<lower=floors[1:n[2]]>[n[2]] above;
  array[n[3]] real<upper=-1e-1> below;
  array[n[4]] real<lower=-width / 2, upper=(width > 1 ? width^2 : width)> within;
  array[n[5]] row_vector<offset=floors[1], multiplier=width>[2] scaled;
  array[n[6]] simplex[3] shares;
  array[n[7]] ordered[3] cuts;
  array[n[8]] positive_ordered[2] sizes;
  array[n[9]] sum_to_zero_vector[3] contrasts;
  array[n[10]] unit_vector[3] direction;
  array[n[11]] cholesky_factor_corr[3] corr_root;
  array[n[12]] cholesky_factor_cov[3, 2] cov_root;
  array[n[13]] corr_matrix[3] correlation;
  array[n[14]] cov_matrix[2] covariance;
  array[n[15]] row_stochastic_matrix[2, 3] by_row;
  array[n[16]] column_stochastic_matrix[3, 2] by_column;
  array[n[17]] sum_to_zero_matrix[2, 3] interactions;
  array[n[18]] tuple(real<lower=0>, simplex[2]) pair;
  array[n[19]] complex wave;
}
transformed parameters {
  vector[N] flat;
  {
    vector[100] all;
    int at = 1;
    all[1] = width;
    for (x in between) { all[at + 1] = x; at += 1; }
    for (x in above) { all[at + 1] = x; at += 1; }
    for (x in below) { all[at + 1] = x; at += 1; }
    for (x in within) { all[at + 1] = x; at += 1; }
    for (x in scaled) { all[at + 1:at + 2] = x'; at += 2; }
    for (x in shares) { all[at + 1:at + 3] = x; at += 3; }
    for (x in cuts) { all[at + 1:at + 3] = x; at += 3; }
    for (x in sizes) { all[at + 1:at + 2] = x; at += 2; }
    for (x in contrasts) { all[at + 1:at + 3] = x; at += 3; }
    for (x in direction) { all[at + 1:at + 3] = x; at += 3; }
    for (x in corr_root) { all[at + 1:at + 9] = to_vector(x'); at += 9; }
    for (x in cov_root) { all[at + 1:at + 6] = to_vector(x'); at += 6; }
    for (x in correlation) { all[at + 1:at + 9] = to_vector(x'); at += 9; }
    for (x in covariance) { all[at + 1:at + 4] = to_vector(x'); at += 4; }
    for (x in by_row) { all[at + 1:at + 6] = to_vector(x'); at += 6; }
    for (x in by_column) { all[at + 1:at + 6] = to_vector(x'); at += 6; }
    for (x in interactions) { all[at + 1:at + 6] = to_vector(x'); at += 6; }
    for (x in pair) { all[at + 1] = x.1; at += 1; }
    for (x in pair) { all[at + 1:at + 2] = x.2; at += 2; }
    for (x in wave) { all[at + 1] = get_real(x); all[at + 2] = get_imag(x); at += 2; }
    flat = all[1:N];
  }
}
model {
  y ~ normal(flat, noise);
}
generated quantities {
  vector[N] log_lik;
  matrix[2, 3] grid;
  for (i in 1:N) log_lik[i] = normal_lpdf(y[i] | flat[i], noise);
  for (i in 1:2) for (j in 1:3) grid[i, j] = -(10 * i + j) - width / 100;
}
