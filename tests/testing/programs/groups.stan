// One group term with non-centered effects. They are correlated if is_correlated is 1.
data {
  int n;
  int p;
  vector[n] y;
  matrix[n, p] X;
  int J;
  int q;
  array[n] int group;
  matrix[n, q] Z;
  vector[q] sd_df;
  vector[q] sd_scale;
  real sigma_df;
  real sigma_scale;
  int is_correlated;
  real scale_factor;   // 1 gives the correct prior
}
parameters {
  vector[p] beta;
  real<lower=0> sigma;
  vector<lower=0>[q] sd;
  cholesky_factor_corr[q] L;
  matrix[J, q] z;
}
transformed parameters {
  matrix[J, q] u = z * diag_pre_multiply(sd, is_correlated ? L : identity_matrix(q))';
}
model {
  sigma ~ student_t(sigma_df, 0, sigma_scale);
  sd ~ student_t(sd_df, 0, scale_factor * sd_scale);
  L ~ lkj_corr_cholesky(1);
  to_vector(z) ~ std_normal();
  y ~ normal(X * beta + rows_dot_product(Z, u[group]), sigma);
}
generated quantities {
  matrix[q, q] cor = is_correlated ? L * L' : identity_matrix(q);
}
