"""Loose spheres in MJX. Every pair of them could touch."""

import mujoco
import toys
from mujoco import mjx

import jaxmem


class Spheres(toys.Toy):
    def __init__(self, spheres: int = 1):
        super().__init__()
        body = '<body pos="{} 0 1"><freejoint/><geom size=".1"/></body>'
        bodies = "".join(map(body.format, range(spheres)))
        text = f'<mujoco><worldbody><geom type="plane" size="9 9 1"/>{bodies}</worldbody></mujoco>'
        self.model = mjx.put_model(mujoco.MjModel.from_xml_string(text))
        self.blank = mjx.make_data(self.model)

    def observe(self, x):
        return mjx.step(self.model, self.blank.replace(qpos=self.blank.qpos + x)).qpos[:4]


job = jaxmem.Job(Spheres, {**toys.SETTINGS, "num_envs": 4096, "run_evals": False})
