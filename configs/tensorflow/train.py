"""Data-parallel linear regression in TensorFlow, which finds its cluster in TF_CONFIG."""

import tensorflow as tf

strategy = tf.distribute.MultiWorkerMirroredStrategy()
inputs = tf.random.stateless_normal((256, 4), seed=(0, strategy.cluster_resolver.task_id))
targets = tf.linalg.matvec(inputs, tf.range(4.0))


def improve(weights: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    errors = tf.linalg.matvec(inputs, weights) - targets
    gradient = 2 * tf.reduce_mean(errors[:, None] * inputs, axis=0)
    return weights - 0.1 * tf.distribute.get_replica_context().all_reduce("MEAN", gradient), tf.reduce_mean(
        errors**2
    )


weights = tf.zeros(4)
for step in range(51):
    weights, loss = strategy.run(improve, args=(weights,))
    if step % 25 == 0:
        print(f"step {step} loss {loss:.4f}")
print(f"weights sum to {tf.reduce_sum(weights):.6f}")
