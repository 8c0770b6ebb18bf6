"""What happens at import, each in a new process."""

from tests.support import run_python


def test_another_tensorflow_gives_one_message_before_loading():
    message = run_python("""
        import tensorflow as tf
        print(tf.__version__)
        tf.__version__, tf.load_op_library = "2.19.1", None
        try:
            import voxelflow
        except ImportError as error:
            print(error)
    """)
    built, error = message.strip().split("\n")
    assert f"built against TensorFlow {built}, but 2.19.1 is installed" in error
    assert f"=={built.rsplit('.', 1)[0]}.*" in error and "pip install" in error


def test_a_late_import_beside_an_old_wrapper():
    run_python("""
        import tensorflow as tf
        tf.RegisterGradient("NnDistance")(lambda op, *grads: None)
        tf.function(tf.square, jit_compile=True)(tf.ones(2))
        import voxelflow as vf
        compiled = tf.function(vf.chamfer_distance, jit_compile=True)
        assert compiled(tf.ones([1, 3]), tf.zeros([1, 3])) == 6
    """)


def test_a_cpu_build_that_sees_a_gpu_says_so_once():
    run_python("""
        import warnings
        import tensorflow as tf, voxelflow as vf
        vf._library.BUILD_INFO["cuda"] = False
        tf.config.get_visible_devices = lambda kind: ["a GPU"]
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            for _ in range(2):
                vf.chamfer_distance(tf.ones([1, 3]), tf.zeros([1, 3]))
        assert ["built without CUDA" in str(warning.message) for warning in caught] == [True]
    """)
