"""A model as equations, each with an explanation."""

from stanreg.distributions.resolved_priors import LOG_SIGMA_SD
from stanreg.inference.fit_state import FitState


def format_equations(state: FitState) -> list[tuple[str, str]]:
    """Format the likelihood and the priors as (equation, explanation) pairs."""
    design, priors = state.design, state.priors
    variance = ("σᵢ²" if design.variance else "σ²") + (" / wᵢ" if design.weights else "")
    mean_components = {"xᵢ·β": "a weighted sum of the terms"}
    if design.mean.smooths:
        mean_components["f(xᵢ)"] = "smooth curves"
    if design.mean.groups:
        mean_components["zᵢ·uⱼ"] = "the effects of its groups"
    if design.mean.offsets:
        mean_components["oᵢ"] = "a known offset"
    equations = [
        (
            f"yᵢ ~ {priors.errors.format_equation('μᵢ', variance)}",
            "Each outcome varies independently around its mean. "
            f"Errors: {priors.errors.description}.",
        ),
        (
            f"μᵢ = {' + '.join(mean_components)}",
            f"The mean is {', plus '.join(mean_components.values())}.",
        ),
    ]
    if design.mean.smooths:
        equations.append(
            (
                "p(f) ∝ exp(−∫f″² / 2τ²)",
                "Each curve is a cubic spline, whose smoothness is learned.",
            )
        )
    for grouping in design.mean.groups:
        if grouping.related:
            equations.append(
                ("u ~ Normal(0, τ² K)", f"The effects of {grouping.name} covary by relatedness.")
            )
        else:
            correlation_note = (
                " Their correlations have a uniform prior." if grouping.correlated_pairs else ""
            )
            equations.append(
                (
                    "uⱼ ~ Normal(0, Σ)",
                    f"Each level of {grouping.name} has its own effects.{correlation_note}",
                )
            )
    if design.variance:
        equations.append(
            ("log σᵢ = log σ + vᵢ·γ", f"The error SD depends on {design.variance_formula}.")
        )
        equations.append(
            (f"γ ~ Normal(0, {LOG_SIGMA_SD:g}² I)", "Prior on its standardized terms.")
        )
    equations.append(
        (priors.beta.equation, f"Prior on the coefficients: {priors.beta.description}.")
    )
    if g_prior := priors.beta.g_hyperprior:
        equations.append((g_prior.format_equation("g"), f"Prior on g: {g_prior}."))
    equations.append(
        (priors.sigma.format_equation("σ"), f"Prior on the error's scale: {priors.sigma}.")
    )
    equations += [
        (prior.format_equation("τ"), f"Prior on {name}.") for name, prior in priors.sds.items()
    ]
    return equations + [
        (prior.format_equation(name), f"Prior on {name}, a parameter of the errors.")
        for name, prior in priors.errors.parameter_priors.items()
    ]
