# @package _global_
# One of QM9's twelve targets, chosen by `globals.property`, with any representation.
# One epoch with savenet_small gave 33.7 meV under this recipe. Batches of 128 at a rate of 6e-3
# gave 38.1, and denoising the positions as a second loss gave 40.2 (one seed each).

defaults:
  - /savenet/host@_global_
  - /recipe: fast
  - override /model: nnp
  - override /model/representation: savenet_medium
  - override /data: qm9
  - override /task/scheduler: null
  - _self_

seed: 0

run:
  experiment: qm9_${globals.property}

globals:
  cutoff: 5.0
  property: energy_U0

data:
  val_batch_size: 64
  transforms:
    - _target_: schnetpack.transform.SubtractCenterOfMass
    - _target_: schnetpack_savenet.NeighborList
      cutoff: ${globals.cutoff}

model:
  output_modules:
    - ${oc.select:heads.${globals.property},${heads.extensive}}

heads:
  extensive:  # U0, U, H, G, ZPVE, heat capacity, polarizability
    _target_: schnetpack_savenet.ScalarHead
    n_in: ${model.representation.n_atom_basis}
    output_key: ${globals.property}
  homo: &intensive
    _target_: schnetpack_savenet.ScalarHead
    n_in: ${model.representation.n_atom_basis}
    output_key: ${globals.property}
    extensive: false
  lumo: *intensive
  gap: *intensive
  dipole_moment:
    _target_: schnetpack_savenet.DipoleHead
    n_in: ${model.representation.n_atom_basis}
    magnitude: true
  electronic_spatial_extent:
    _target_: schnetpack_savenet.SpatialExtentHead
    n_in: ${model.representation.n_atom_basis}
    output_key: ${globals.property}

task:
  outputs:
    - _target_: schnetpack.task.ModelOutput
      name: ${globals.property}
      loss_fn:
        _target_: torch.nn.L1Loss
      metrics:
        mae:
          _target_: torchmetrics.regression.MeanAbsoluteError
