"""The figures of the array tasks on simulated arrays.

python -m benchmarks.beamform
"""

import numpy as np

from testbed.beamform import (
    ANGLES,
    cancelled,
    echo_errors,
    following,
    ghosts,
    looking,
    published,
    sinr_loss,
    two_sources,
    uncalibrated,
)

RUNS = 100


def main() -> None:
    print(f"Published QLMS, mean of {RUNS} runs, dB: error, and gain at {ANGLES}")
    for samples in (1200, 5000, 10_000):
        print(f"  {samples:6} samples", *(f"{x:7.2f}" for x in published(samples, RUNS)))
    print(f"Defaults, worst of {RUNS} runs, dB")
    for name, dipoles in [("crossed dipoles", True), ("complex", False)]:
        loss = sinr_loss(1e-6, dipoles, RUNS)
        print(f"  {name}, reference, 500 samples: {loss:.2f} short of the best SINR")
        for samples in (500, 5000):
            wanted, others = looking(1e6, dipoles, samples, RUNS)
            gains = f"wanted {wanted:.2f}, interferers {others:.1f}"
            print(f"  {name}, looking 1 degree off, {samples} samples: {gains}")
        counted, ratio = two_sources(RUNS, dipoles)
        print(f"  {name}, two sources: {counted} counted right, {ratio:.2f} x the Cramer-Rao bound")
    print(f"  canceller, of 10 runs: {min(cancelled(1, seed) for seed in range(10)):.1f} taken off")
    print("Phase errors of 10 degrees, 8 sensors, 20 runs: least and median dB on delay-and-sum")
    for snr, inr in [(0, -99), (10, -99), (30, -99), (20, 10), (20, 20), (10, 30)]:
        gains, claimed = np.transpose([uncalibrated(8, snr, inr, seed) for seed in range(20)])
        figures = f"{gains.min():.2f}, {np.median(gains):.2f}; gain_db at most {claimed.max():.2f}"
        print(f"  SNR {snr}, INR {inr}: {figures}")
    print("Following a moving source, worst of 5 runs: dB short of the best SINR")
    for snr, inr in [(0, 20), (10, 30), (20, 20), (20, 10)]:
        print(f"  SNR {snr}, INR {inr}: {max(following(snr, inr, seed) for seed in range(5)):.2f}")
    print("Five antennas at 20 dB and an echo of 0.7, 1,000 runs: bearings within 10 degrees")
    for error in (0, 5, 10):
        print(f"  phase errors of {error} degrees: {np.mean(echo_errors(1000, error) < 10):.1%}")
    print("Five antennas and only noise: rows with a bearing")
    for offset in (0.5, 5):
        print(f"  DC offsets of {offset} x the noise: {ghosts(500, 10, offset=offset):.2%}")
    for band in (0.2, 0.05, 0.02, 0.01, 0.003):
        print(f"  filtered to {band:.1%} of the band: {ghosts(20, 200, band=band):.2%}")


if __name__ == "__main__":
    main()
