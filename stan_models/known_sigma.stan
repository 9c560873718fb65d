// Linear regression with Zellner's g-prior and a known error SD, on sufficient statistics.
//
//   y    ~ N(X beta, sigma^2 I)
//   beta ~ N(beta0, g sigma^2 (P'P)^-1)
//
// For the g-prior P'P = X'X, less the constant direction if the intercept is flat. A flat prior has
// P = 0. A normal prior in the data's own units has g = 1, and sigma^2 (P'P)^-1 as its covariance.
//
// Coordinates. y is in units of sigma, and beta = origin + T theta, where the fixed matrix T makes
// both X'X and P'P diagonal. Each sum of squares is then a quadratic in theta,
//
//   sum_squares - 2 cross' theta + sum(precision .* theta^2),
//
// so a gradient costs O(p), whatever the number of rows. The statistics come from the data and
// from the prior. Any origin and any such T give the same posterior of beta.
//
// Change of variables. NUTS moves z, with theta = center + scale .* z. Its Jacobian is constant.
data {
  int<lower=1> p;
  real<lower=0> g;

  vector<lower=0>[p] data_precision;    // the diagonal of T'X'X T
  vector[p] data_cross;                 // T'X'(y - X origin)
  real<lower=0> data_sum_squares;       // |y - X origin|^2

  vector<lower=0>[p] prior_precision;   // the diagonal of T'P'P T
  vector[p] prior_cross;                // T'P'P (beta0 - origin)
  real<lower=0> prior_sum_squares;      // |P (beta0 - origin)|^2
}
transformed data {
  vector[p] scale = inv_sqrt(data_precision + prior_precision / g);
  vector[p] center = square(scale) .* (data_cross + prior_cross / g);
}
parameters {
  vector[p] z;
}
model {
  vector[p] theta = center + scale .* z;
  vector[p] theta_squared = square(theta);

  // g-prior: P (beta - beta0) ~ N(0, g sigma^2 I), with sigma = 1
  real prior_distance = prior_sum_squares - 2 * dot_product(prior_cross, theta)
                        + dot_product(prior_precision, theta_squared);
  target += -0.5 * prior_distance / g;

  // likelihood: y - X beta ~ N(0, sigma^2 I), with sigma = 1
  real residual_sum_squares = data_sum_squares - 2 * dot_product(data_cross, theta)
                              + dot_product(data_precision, theta_squared);
  target += -0.5 * residual_sum_squares;
}
