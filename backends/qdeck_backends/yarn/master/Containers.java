import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.ArrayDeque;
import java.util.Collections;
import java.util.Deque;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.io.DataOutputBuffer;
import org.apache.hadoop.security.Credentials;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.hadoop.yarn.api.protocolrecords.AllocateResponse;
import org.apache.hadoop.yarn.api.records.Container;
import org.apache.hadoop.yarn.api.records.ContainerExitStatus;
import org.apache.hadoop.yarn.api.records.ContainerLaunchContext;
import org.apache.hadoop.yarn.api.records.FinalApplicationStatus;
import org.apache.hadoop.yarn.api.records.LocalResource;
import org.apache.hadoop.yarn.api.records.LocalResourceType;
import org.apache.hadoop.yarn.api.records.LocalResourceVisibility;
import org.apache.hadoop.yarn.api.records.Priority;
import org.apache.hadoop.yarn.api.records.Resource;
import org.apache.hadoop.yarn.api.records.URL;
import org.apache.hadoop.yarn.client.api.AMRMClient;
import org.apache.hadoop.yarn.client.api.AMRMClient.ContainerRequest;
import org.apache.hadoop.yarn.client.api.NMClient;
import org.apache.hadoop.yarn.conf.YarnConfiguration;
import org.apache.hadoop.yarn.exceptions.YarnException;
import org.apache.hadoop.yarn.security.AMRMTokenIdentifier;

/** Asking for, starting and giving back containers, which all have one size. */
final class Containers {
  /** The status with which container.sh ends a job at its time limit. */
  private static final int TIMED_OUT = 124;

  private final AMRMClient<ContainerRequest> manager = AMRMClient.createAMRMClient();
  private final NMClient nodes = NMClient.createNMClient();
  private final Deque<ContainerRequest> requests = new ArrayDeque<>();
  private final Map<String, LocalResource> files = new HashMap<>();
  private final Properties plan;
  private final ByteBuffer tokens = tokens();

  Containers(Properties plan) throws IOException, YarnException {
    this.plan = plan;
    if (plan.containsKey("upload")) {
      URL url = URL.fromPath(new Path(plan.getProperty("upload")));
      files.put("upload.tar", LocalResource.newInstance(url, LocalResourceType.FILE,
          LocalResourceVisibility.APPLICATION, number("upload.size"), number("upload.modified")));
    }
    YarnConfiguration configuration = new YarnConfiguration();
    manager.init(configuration);
    manager.start();
    nodes.init(configuration);
    nodes.start();
    manager.registerApplicationMaster(System.getenv("NM_HOST"), -1, "");
  }

  /** Leaves exactly this many requests open. */
  void want(int count) {
    while (requests.size() > count) {
      manager.removeContainerRequest(requests.pop());
    }
    while (requests.size() < count) {
      Resource size = Resource.newInstance(number("memory"), (int) number("vcores"));
      if (number("gpus") > 0) {
        size.setResourceValue("yarn.io/gpu", number("gpus"));
      }
      requests.push(new ContainerRequest(size, null, null, Priority.newInstance(0), true, plan.getProperty("label")));
      manager.addContainerRequest(requests.peek());
    }
  }

  AllocateResponse heartbeat(float progress) throws IOException, YarnException {
    AllocateResponse news = manager.allocate(progress);
    // The manager has counted these off; asking afresh is what replaces one that gets declined.
    want(Math.max(0, requests.size() - news.getAllocatedContainers().size()));
    return news;
  }

  /** Runs container.sh. YARN quotes nothing, so the value must be harmless to a shell. */
  void launch(Container container, String variable, String value) throws IOException, YarnException {
    nodes.startContainer(container, ContainerLaunchContext.newInstance(files,
        Collections.singletonMap(variable, value), Collections.singletonList(plan.getProperty("command")),
        null, tokens.duplicate(), null));
  }

  void release(Container container) {
    manager.releaseAssignedContainer(container.getId());
  }

  void avoid(String host, boolean avoided) {
    List<String> hosts = Collections.singletonList(host);
    manager.updateBlacklist(avoided ? hosts : null, avoided ? null : hosts);
  }

  /** The journal's word for how a container, started at this time, ended. */
  String outcome(int status, long started) {
    boolean late = number("time") > 0 && System.currentTimeMillis() - started >= number("time") * 1000;
    if (late && status == TIMED_OUT) {
      return "time-limit";
    }
    return status == ContainerExitStatus.INVALID ? "not-started" : String.valueOf(status);
  }

  void finish(boolean succeeded, String diagnostics) throws IOException, YarnException {
    manager.unregisterApplicationMaster(
        succeeded ? FinalApplicationStatus.SUCCEEDED : FinalApplicationStatus.FAILED, diagnostics, "");
  }

  private long number(String key) {
    return Long.parseLong(plan.getProperty(key, "0"));
  }

  /** The job's payload and HDFS token, without the token that speaks for the master. */
  private static ByteBuffer tokens() throws IOException {
    Credentials credentials = UserGroupInformation.getCurrentUser().getCredentials();
    Credentials passed = new Credentials();
    credentials.getAllSecretKeys().forEach(key -> passed.addSecretKey(key, credentials.getSecretKey(key)));
    credentials.getAllTokens().stream()
        .filter(token -> !token.getKind().equals(AMRMTokenIdentifier.KIND_NAME))
        .forEach(token -> passed.addToken(token.getService(), token));
    DataOutputBuffer buffer = new DataOutputBuffer();
    passed.writeTokenStorageToStream(buffer);
    return ByteBuffer.wrap(buffer.getData(), 0, buffer.getLength());
  }
}
