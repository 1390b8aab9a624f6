"""Runs CP-SAT so that the same model always gives the same answer, and Ctrl-C stops it.

`solve(model, 0.3)` stops after 0.3 units of the solver's own count of work, however busy the machine is.
"""

from concurrent.futures import ThreadPoolExecutor

from ortools.sat.python import cp_model


def solve(
    model: cp_model.CpModel, seconds: float, *, optimising: bool = True, gap: float = 0
) -> cp_model.CpSolver | None:
    """The best solution within `seconds` of deterministic time, or one within `gap` of the best.

    If `optimising`, None proves that there is none.
    """
    solver = cp_model.CpSolver()
    parameters = solver.parameters
    parameters.num_workers, parameters.random_seed, parameters.catch_sigint_signal = 1, 1, False
    parameters.max_deterministic_time, parameters.relative_gap_limit = seconds, gap
    # Choosing options has a tight linear relaxation, so time is better spent there than in presolve.
    parameters.linearization_level = 2 if optimising else 0
    parameters.cp_model_probing_level = parameters.symmetry_level = 0
    parameters.max_presolve_iterations = 1
    status = _interruptible(solver, model)
    if status == cp_model.UNKNOWN and optimising:
        parameters.max_deterministic_time, parameters.stop_after_first_solution = float("inf"), True
        status = _interruptible(solver, model)
    assert status != cp_model.MODEL_INVALID, model.validate()
    return solver if status in (cp_model.OPTIMAL, cp_model.FEASIBLE) else None


def _interruptible(solver: cp_model.CpSolver, model: cp_model.CpModel) -> cp_model.CpSolverStatus:
    with ThreadPoolExecutor(1) as pool:  # Python handles a signal only while its main thread is not in C++.
        running = pool.submit(solver.solve, model)
        try:
            return running.result()
        except KeyboardInterrupt:
            while not running.done():
                solver.stop_search()
            raise
