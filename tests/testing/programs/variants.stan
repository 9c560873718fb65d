// One regression in several parameterizations, with optional bugs. Data entries select them, so
// that the tests compile one program.
data {
  int n;
  int p;
  vector[n] y;
  matrix[n, p] X;
  real g;
  vector[p] mu;
  int k;
  matrix[k, p] root;
  real nu0;
  real s20;
  int beta_form;      // 1 centered, 2 non-centered, 3 QR, 4 badly conditioned
  int sigma_form;     // 1 log sigma, 2 log precision, 3 softplus, 4 known, 5 half-t(3, 2)
  int is_g_prior;
  real constant_g;    // used instead of g if positive
  real known_sigma;
  // 1 no Jacobian, 2 variance in the likelihood, 3 variance in the prior, 4 g + 1, 5 n for g,
  // 6 halved rate
  int bug;
}
transformed data {
  real given_g = constant_g > 0 ? constant_g : g;
  real used_g = bug == 4 ? given_g + 1 : (bug == 5 ? n : given_g);
  real rate = nu0 * s20 / (bug == 6 ? 4 : 2);
  matrix[p, p] basis = identity_matrix(p);
  matrix[k, p] used_root = root;
  if (beta_form == 2 || beta_form == 3) basis = inverse(qr_thin_R(X));
  if (beta_form == 4) basis[1, 2] = 30;
  if (bug == 3 && !is_g_prior) used_root = root .* root;
}
parameters {
  vector[p] theta;
  real t;
}
transformed parameters {
  real sigma = sigma_form == 2 ? exp(-t / 2)
               : (sigma_form == 3 ? log1p_exp(t) : (sigma_form == 4 ? known_sigma : exp(t)));
  vector[p] beta = beta_form == 2 ? mu + sigma * (basis * theta) : basis * theta;
}
model {
  real prior_sd = is_g_prior ? sqrt(used_g) * sigma : 1;
  if (sigma_form == 4) {
    t ~ std_normal();
  } else {
    if (sigma_form == 5) target += student_t_lpdf(sigma | 3, 0, 2);
    else target += -(nu0 + 1) * log(sigma) - rate / square(sigma);
    if (bug != 1) target += sigma_form == 3 ? log_inv_logit(t) : log(sigma);
  }
  if (beta_form == 2) target += p * log(sigma);
  if (k > 0) {
    target += normal_lpdf(used_root * (beta - mu) | 0, bug == 3 ? square(prior_sd) : prior_sd);
  }
  target += normal_lpdf(y | X * beta, bug == 2 ? square(sigma) : sigma);
}
generated quantities {
  vector[n] residual = y - X * beta;
  matrix[2, 3] grid = [[11, 12, 13], [21, 22, 23]];
  real term = beta[1];
}
